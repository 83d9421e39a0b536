"""Files as arguments and results. Jobs hold references, and the bytes go to and from the site."""
