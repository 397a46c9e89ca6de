"""What the tests and the commands share: tools, processes, servers, clients and waits."""
