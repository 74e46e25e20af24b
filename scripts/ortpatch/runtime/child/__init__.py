"""The code that runs in the child. It needs only Python 3.8, numpy and its engine, so its imports are relative."""
