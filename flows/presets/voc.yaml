# Your own folder of Pascal VOC files; it needs no judge. Every key is described in csteer's docs/parameters.md.
name: voc
seed: 0
model: {id: HuggingFaceTB/SmolVLM-256M-Instruct, revision: null, device: auto, dtype: auto}
marks: {shape: outline, place: center, scale: 1.0}
# One folder can fill both roles: the sample's pictures are left out of the evaluation.
sample: {dataset: voc, path: dataset, size: 32}
rollout: {count: 8, temperature: 1.0}
judge: {kind: offline}
filter: {max_score: 0.6}
rewrite: {}
vectorize: {design: fitted}
evaluate: {dataset: voc, path: dataset, size: 600, strengths: [0.5, 1, 2]}
