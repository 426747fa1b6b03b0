"""Random-weight models of more architectures, with their real processor classes and a small tokenizer made here."""

import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

WORDS = ["the", "is", "red", "color", "object", "marked", "answer", "between", "and", "[", "].", "]?", "(["]
TEXT = dict(
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=4,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=16,
    initializer_range=0.1,
    max_position_embeddings=8192,
    bos_token_id=0,
    eos_token_id=1,
    pad_token_id=2,
)
VISION = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, patch_size=14)
QWEN_VISION = dict(depth=2, hidden_size=32, num_heads=2, intermediate_size=64, out_hidden_size=64)
QWEN_TOKENS = dict(
    image_token="<|image_pad|>",
    video_token="<|video_pad|>",
    vision_start_token="<|vision_start|>",
    vision_end_token="<|vision_end|>",
)
QWEN_MEDIA = [f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video")]
THINKS_UNLESS_TOLD = r"{{ '<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n' }}"


def tokenizer(sentencepiece=False, **named):
    """Bytes and a few words. Like Llama's, the SentencePiece form adds a start token and a space before the text."""
    if sentencepiece:
        space, pieces = "▁", ["▁", *map(chr, range(33, 127)), *(f"<0x{byte:02X}>" for byte in range(256))]
    else:
        space, pieces = "Ġ", sorted(pre_tokenizers.ByteLevel.alphabet())
    words = [before + word for before in (space, "") for word in WORDS]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    special = ["<s>", "</s>", "<pad>", "<turn>", *named.values()]
    vocabulary = dict.fromkeys([*special, *pieces, *map("".join, merges)])
    made = Tokenizer(models.BPE({piece: n for n, piece in enumerate(vocabulary)}, merges, byte_fallback=sentencepiece))
    made.add_special_tokens(special)
    if sentencepiece:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
        made.decoder = decoders.Sequence(steps)
        made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    else:
        made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=made, bos_token="<s>", eos_token="</s>", pad_token="<pad>", extra_special_tokens=named
    )


def template(image, video="", start="", turn=r"{{ '<turn>' + role + '\n' }}", end=r"{{ '</s>\n' }}", opening=None):
    parts = (
        "{% for part in message.content %}"
        f"{{{{ part.text if part.type == 'text' else '{image}' if part.type == 'image' else '{video}' }}}}"
        "{% endfor %}"
    )
    return (
        f"{start}{{% for message in messages %}}{{% set role = message.role %}}{turn}{parts}{end}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{% set role = 'assistant' %}}{opening or turn}{{% endif %}}"
    )


def _text(words, **changes):
    return TEXT | {"vocab_size": len(words)} | changes


def _qwen(config, processor, video_processor, patch, text, vision, opening=None):
    words = tokenizer(**QWEN_TOKENS)
    ids = {f"{name}_id": words.convert_tokens_to_ids(token) for name, token in QWEN_TOKENS.items()}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2], "partial_rotary_factor": 1.0}
    return config(text_config=_text(words, rope_parameters=rope, **text), vision_config=vision, **ids), processor(
        hf.Qwen2VLImageProcessor(patch_size=patch),
        words,
        video_processor(patch_size=patch),
        chat_template=template(*QWEN_MEDIA, opening=opening),
    )


def qwen2_5_vl():
    vision = QWEN_VISION | {"fullatt_block_indexes": [1]}
    return _qwen(hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor, 14, {}, vision)


def qwen3_vl_moe():
    text = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
    vision = QWEN_VISION | {"deepstack_visual_indexes": [0, 1]}
    return _qwen(hf.Qwen3VLMoeConfig, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor, 16, text, vision)


def qwen3_5():
    """Three of its four layers are linear attention, and it thinks unless it is told not to."""
    text = dict(linear_key_head_dim=8, linear_value_head_dim=8, linear_num_key_heads=2, linear_num_value_heads=4)
    opening = r"{{ '<turn>assistant\n' }}" + THINKS_UNLESS_TOLD
    return _qwen(hf.Qwen3_5Config, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor, 16, text, QWEN_VISION, opening)


def llava_onevision():
    words, size = tokenizer(image_token="<image>", video_token="<video>"), {"height": 56, "width": 56}
    grids = [[56 * rows, 56 * columns] for rows in (1, 2) for columns in (1, 2)]
    config = hf.LlavaOnevisionConfig(
        text_config=_text(words, model_type="qwen2"),
        vision_config=VISION | {"model_type": "siglip_vision_model", "image_size": 56, "vision_use_head": False},
        image_token_index=words.image_token_id,
        video_token_index=words.video_token_id,
        image_grid_pinpoints=grids,
    )
    return config, hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=grids),
        words,
        hf.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=template(r"<image>\n", r"<video>\n"),
    )


def gemma3():
    """Its window is shorter than a prompt, and its template writes the start token that its tokenizer adds too."""
    words = tokenizer(True, boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<image_soft_token>")
    config = hf.Gemma3Config(
        text_config=_text(words, sliding_window=12, layer_types=["sliding_attention", "full_attention"] * 2),
        vision_config=VISION | {"image_size": 56},
        mm_tokens_per_image=4,
        boi_token_index=words.boi_token_id,
        eoi_token_index=words.eoi_token_id,
        image_token_index=words.image_token_id,
    )
    pictures = hf.Gemma3ImageProcessor(size={"height": 56, "width": 56})
    return config, hf.Gemma3Processor(pictures, words, template("<start_of_image>", start="<s>"), image_seq_length=4)


def llava():
    """Its turns are plain text, and a space comes before an answer."""
    words = tokenizer(True, image_token="<image>")
    config = hf.LlavaConfig(
        text_config=_text(words, model_type="llama"),
        vision_config=VISION | {"model_type": "clip_vision_model", "image_size": 56},
        image_token_index=words.image_token_id,
    )
    return config, hf.LlavaProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 56}, crop_size=56),
        words,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template(r"<image>\n", turn="{{ role | upper }}: ", end=" ", opening="ASSISTANT:"),
    )


def mllama():
    """Its text reaches the picture by cross-attention."""
    words = tokenizer(image_token="<|image|>")
    vision = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_global_layers=1, attention_heads=2)
    config = hf.MllamaConfig(
        text_config=_text(words, cross_attention_layers=[1]),
        vision_config=vision | {"image_size": 28, "intermediate_layers_indices": [0], "vision_output_dim": 64},
        image_token_index=words.image_token_id,
    )
    pictures = hf.MllamaImageProcessor(size={"height": 28, "width": 28})
    return config, hf.MllamaProcessor(pictures, words, template("<|image|>", start="<s>"))


ARCHITECTURES = {
    make.__name__: make for make in (qwen2_5_vl, qwen3_vl_moe, llava_onevision, qwen3_5, gemma3, llava, mllama)
}
