stages:
  sample:
    cmd: csteer stage sample
    params:
    - seed
    - sample
    - vectorize.design
    outs:
    - data/samples
    - data/.stamps/sample.json
  rollout:
    cmd: csteer stage rollout
    deps:
    - data/samples
    - csteer/prompts/ask-letter.txt
    - csteer/prompts/ask-open.txt
    params:
    - seed
    - model
    - marks
    - rollout
    - vectorize.design
    outs:
    - data/rollouts.jsonl
    - data/.stamps/rollout.json
  score:
    cmd: csteer stage score
    deps:
    - data/samples
    - data/rollouts.jsonl
    params:
    - judge
    outs:
    - data/scores.jsonl
    - data/.stamps/score.json
  filter:
    cmd: csteer stage filter
    deps:
    - data/scores.jsonl
    params:
    - filter
    outs:
    - data/kept.jsonl
    - data/.stamps/filter.json
  rewrite:
    cmd: csteer stage rewrite
    deps:
    - data/samples
    - data/kept.jsonl
    params:
    - judge
    - rewrite
    - vectorize.design
    outs:
    - data/rewrites.jsonl
    - data/.stamps/rewrite.json
  vectorize:
    cmd: csteer stage vectorize
    deps:
    - data/samples
    - data/kept.jsonl
    - data/rewrites.jsonl
    - csteer/prompts/ask-letter.txt
    - csteer/prompts/ask-open.txt
    params:
    - seed
    - model
    - marks
    - judge
    - rewrite
    - vectorize
    outs:
    - data/vectors
    - data/.stamps/vectorize.json
  evaluate:
    cmd: csteer stage evaluate
    deps:
    - data/samples
    - data/scores.jsonl
    - data/kept.jsonl
    - data/rewrites.jsonl
    - data/vectors
    - csteer/prompts/ask-letter.txt
    - csteer/prompts/ask-open.txt
    - csteer/prompts/reminder.txt
    params:
    - seed
    - model
    - marks
    - evaluate
    - judge
    - name
    outs:
    - data/evaluation
    - data/.stamps/evaluate.json
