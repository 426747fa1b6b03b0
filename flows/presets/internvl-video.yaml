# The paper's settings. Every key is described in csteer's docs/parameters.md.
name: internvl-video
seed: 0
model: {id: OpenGVLab/InternVL3_5-8B-HF, revision: null, device: auto, dtype: auto, max_pixels: 200704, frames: 16, choices: letter}
marks: {shape: box, place: corner, scale: 1.0}
sample: {dataset: inst-it-video, path: null, size: 1024}
rollout: {count: 8, temperature: 1.0, max_tokens: 512}
# Point base_url at your own OpenAI-compatible server.
judge: {kind: openai, base_url: "http://127.0.0.1:8000/v1", model: Qwen/Qwen2.5-72B-Instruct-AWQ}
filter: {max_score: 0.6}
rewrite: {}
vectorize: {design: rewrite}
evaluate: {dataset: inst-it-video-mc, path: null, size: all, mode: decomposed, layers: auto, strengths: [0.5, 1, 2], max_tokens: 256}
