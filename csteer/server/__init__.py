"""`csteer serve`: OpenAI's chat completions, and a page to try them on."""
