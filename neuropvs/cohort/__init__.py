"""From a folder of maps and its tables to an aligned matrix. `loading` is the way in."""
