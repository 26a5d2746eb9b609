"""How people write numbers, dates and units as text."""
