"""Assembly: settings, URLs, local servers and the commands that need them."""
