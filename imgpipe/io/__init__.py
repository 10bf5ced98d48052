"""Files and pipes. Nothing here knows of filters."""
