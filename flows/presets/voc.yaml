# Your own folder of Pascal VOC files; it needs no judge. Every key is described in csteer's docs/parameters.md.
name: voc
seed: 0
model: {id: HuggingFaceTB/SmolVLM-256M-Instruct, revision: null, device: auto, dtype: auto}
marks: {shape: outline, place: center, scale: 1.0}
# Copy the export here. The sample is drawn from `train`, and the evaluation from `val` and `test`, where it has them.
sample:
  dataset: voc
  path: .
  size: auto  # 192 pictures, or half of a smaller dataset
  questions: [name, name-open, is-a, which, left, left-reversed]
rollout: {count: 8, temperature: 1.0}
judge: {kind: offline}
filter: {max_score: 0.6}
rewrite: {}
vectorize: {design: pointed, region_tokens: pooled}
evaluate:
  dataset: voc
  path: .
  size: 2800
  questions: [name, name-open, name-all, is-a, which, left, left-reversed, same]
  strengths: [1]
  max_tokens: 16
  rivals: []  # classifier, crop and lora; the last two together cost more than the rest of a build
