"""From a question to its answer: what is steered, answers in progress, and files of questions."""
