"""One module for each kind of server. Each is imported when its URL is first used."""
