"""What the commands in scripts/ run on the rig, apart from the tests."""
