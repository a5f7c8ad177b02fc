"""Keys and times of any type: reading, sorting, finding and exporting them."""
