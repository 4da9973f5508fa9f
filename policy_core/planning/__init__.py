"""The policy interface, the plans that policies return, and page sampling."""
