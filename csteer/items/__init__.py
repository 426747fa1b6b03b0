"""An Item, its regions and markers, its record and its limits."""
