# Your own YOLO labels, boxes or polygons; it needs no judge. Every key is described in csteer's docs/parameters.md.
name: yolo
seed: 0
model: {id: HuggingFaceTB/SmolVLM-256M-Instruct, revision: null, device: auto, dtype: auto}
marks: {shape: outline, place: center, scale: 1.0}
# The sample is drawn from `train`, and the evaluation from `val` and `test`.
sample: {dataset: yolo, path: data.yaml, size: 32}
rollout: {count: 8, temperature: 1.0}
judge: {kind: offline}
filter: {max_score: 0.6}
rewrite: {}
vectorize: {design: fitted}
evaluate: {dataset: yolo, path: data.yaml, size: 600, strengths: [0.5, 1, 2]}
