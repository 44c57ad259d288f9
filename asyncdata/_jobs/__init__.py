"""Writers that go on after any crash, and write each element once."""
