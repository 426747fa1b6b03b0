"""The report's terms, for a reader who has seen no doc."""

ARMS = {
    "no-marks": "the picture without its numbered marks",
    "baseline": "the model as it is, on the marked picture",
    "steered": "the same model with these vectors",
    "random": "control: random vectors of the same size in their place",
    "prior": "control: no vectors, only a fixed lean towards common answers",
    "reminder": "control: no vectors, only a sentence that asks to check each mark",
}
SITES = {
    "query_markers": "where the question cites a mark, as in [2]",
    "last_prompt": "just before the answer starts",
    "answer_markers": "where the answer cites a mark",
    "answer_all": "at every word of the answer",
    "attention": "from a cited mark on, the model's attention is drawn to that region",
}
FORMS = {"markers": "cite a mark, such as [2]", "no-markers": "cite no mark"}
