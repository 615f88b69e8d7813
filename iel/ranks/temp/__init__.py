"""`temp` outputs: which tasks need them, and their removal."""
