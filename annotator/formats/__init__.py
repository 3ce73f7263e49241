"""Import and export of labelled datasets. `registry` lists the formats, one module each."""
