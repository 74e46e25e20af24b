"""Which optimizer faults does a wheel have, and does this model meet one?"""
