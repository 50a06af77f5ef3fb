"""All that runs beside an engine. The modules at this level need only the base install."""
