"""Reading and walking models. Nothing here runs one."""
