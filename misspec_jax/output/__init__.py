"""Results as text, HTML, CSV, JSON and LaTeX. Nothing here knows a kind of result."""
