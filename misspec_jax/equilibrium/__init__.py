"""The engine: propose, verify, classify, merge, and attach derivatives."""
