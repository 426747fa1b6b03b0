"""`csteer label`: an answer for every box of a data set, and a page to review the doubtful ones."""
