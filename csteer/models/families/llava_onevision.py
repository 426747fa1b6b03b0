from csteer.models.families.generic import Generic


class LlavaOneVision(Generic):
    """Its processor cuts as many tiles as a picture's size asks for, so bounding the picture bounds the tokens."""

    has_fast_engine = True
    has_video_format = True
