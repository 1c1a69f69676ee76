# One folder for each kind of test.
