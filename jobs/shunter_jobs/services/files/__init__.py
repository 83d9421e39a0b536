"""Files that jobs take and return: their bytes, who may reach them, and when they go."""
