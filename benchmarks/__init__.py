"""Measurements on real servers. `./run bench` lists them."""
