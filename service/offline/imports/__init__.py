"""`sortucb import`: a log as a slot's prior evidence."""
