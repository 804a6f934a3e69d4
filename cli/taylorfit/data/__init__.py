"""Where points and labels come from: distributions, tables, and the measures that they give."""
