"""Opening an ONNX model in onnxruntime: one thread, the CPU, and nothing read from beside the file."""

import onnxruntime

from edgectl.models.card import Card, ModelError, parse_card
from edgectl.models.store import CARD_KEY, ZIP_MAGIC

# Nothing can lie under a device, so a model that keeps weights in another file fails to load. Such weights
# would escape the model's hash and the journal, and would be looked for in the working directory.
NO_EXTERNAL_WEIGHTS = "/dev/null/external-weights"


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    if content.startswith(ZIP_MAGIC):
        raise ModelError("it is an archive, such as an .npz filter or dynamics model, and not an ONNX model")
    options = onnxruntime.SessionOptions()
    # Worker threads would spin between cycles.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    # Both save allocations in large models. In small ones they are only more cold code to run.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", NO_EXTERNAL_WEIGHTS
    )
    try:
        return onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], enable_fallback=0
        )
    except Exception as error:  # onnxruntime's errors share no narrower base.
        if "external" in str(error).lower():
            raise ModelError(
                "it keeps its weights in another file: export it again as one file, without external data"
            ) from None
        raise ModelError(f"onnxruntime cannot load it: {reason(error)}") from None


def card_in(session: onnxruntime.InferenceSession) -> Card | None:
    text = session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
    return None if text is None else parse_card(text)


def reason(error: Exception) -> str:
    """The end of an onnxruntime message, which is the part that names the cause."""
    return " ".join(str(error).split(" : ", 3)[-1].split())[-300:]
