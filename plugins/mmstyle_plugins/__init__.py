"""The built-in components. They register as any other package would, and lazily."""

from mmstyle import hookimpl
from mmstyle.registry import Registries


@hookimpl
def mmstyle_register(registry: Registries) -> None:
    here = __name__
    registry.normalizers.add("layernorm", f"{here}.normalizers.layernorm:LayerNorm", default=True)
    registry.normalizers.add("adain", f"{here}.normalizers.adain:AdaIN")
    registry.normalizers.add("sadlan", f"{here}.normalizers.sadlan:SAdLaN")

    registry.fusion.add("none", f"{here}.fusion.none:TextOnly", default=True)
    registry.fusion.add("style", f"{here}.fusion.style:StyleEncoder")
    registry.fusion.add("early", f"{here}.fusion.early:Early")
    registry.fusion.add("late", f"{here}.fusion.late:Late")
    registry.fusion.add("tensor", f"{here}.fusion.tensor:TensorFusion")
    registry.fusion.add("lowrank", f"{here}.fusion.lowrank:LowRank")
    registry.fusion.add("crossmodal", f"{here}.fusion.crossmodal:Crossmodal")
    registry.fusion.add("mag", f"{here}.fusion.mag:MAG")
    registry.fusion.add("raven", f"{here}.fusion.raven:RAVEN")
    registry.fusion.add("mctn", f"{here}.fusion.mctn:MCTN")
    registry.fusion.add("rmfn", f"{here}.fusion.rmfn:RMFN")
    registry.fusion.add("misa", f"{here}.fusion.misa:MISA")

    registry.backbones.add("transformer", f"{here}.backbones.transformer:Transformer", default=True)
    registry.backbones.add("lstm", f"{here}.backbones.lstm:LSTM")
    registry.backbones.add("identity", f"{here}.backbones.identity:Identity")
    registry.backbones.add("pretrained", f"{here}.backbones.pretrained:Pretrained")

    registry.loops.add("supervised", f"{here}.loops.supervised:Supervised", default=True)
    registry.loops.add("lbfgs", f"{here}.loops.lbfgs:LBFGS")
    registry.loops.add("self_mm", f"{here}.loops.self_mm:SelfMM")
    registry.loops.add("adversarial", f"{here}.loops.adversarial:Adversarial")
    registry.loops.add("denoising", f"{here}.loops.denoising:Denoising")

    registry.models.add("predictor", f"{here}.models.predictor:Predictor", default=True)
    registry.models.add("linear", f"{here}.models.linear:Linear")
    registry.models.add("self_mm", f"{here}.models.self_mm:SelfMM")
    registry.models.add("speech_adapter", f"{here}.models.speech_adapter:SpeechAdapter")
    registry.encoders.add("upper_blocks", f"{here}.encoders.upper_blocks:UpperBlocks")
    registry.models.add("vae", f"{here}.models.vae.model:VAE")
    registry.models.add("bart", f"{here}.models.bart.model:Bart")

    registry.tasks.add("sentiment", f"{here}.tasks.sentiment:Sentiment")
    registry.tasks.add("regression", f"{here}.tasks.regression:Regression")
    registry.tasks.add("classification", f"{here}.tasks.classification:Classification")
    registry.tasks.add("multilabel", f"{here}.tasks.multilabel:Multilabel")
    registry.tasks.add("transfer", f"{here}.tasks.transfer:Transfer")

    registry.data.add("npz", f"{here}.data.npz:Npz")
    registry.data.add("mult", f"{here}.data.mult:MulT")
    registry.data.add("mmsa", f"{here}.data.mmsa:MMSA")
    registry.data.add("mag", f"{here}.data.mag:MagBert")
    registry.data.add("misa", f"{here}.data.misa:MISA")
    registry.data.add("mfn", f"{here}.data.mfn:MFN")
    registry.data.add("csd", f"{here}.data.csd:CSD")
    registry.data.add("table", f"{here}.data.table:Table")
    registry.data.add("lines", f"{here}.data.lines:Lines")
    registry.data.add("recordings", f"{here}.data.recordings:Recordings")
    registry.data.add("annotations", f"{here}.data.annotations:Annotations")
    registry.data.add("label_studio", f"{here}.data.label_studio:LabelStudio")
    registry.data.add("kaldi", f"{here}.data.kaldi:Kaldi")
    registry.data.add("iemocap", f"{here}.data.iemocap:IEMOCAP")
    registry.data.add("synthetic", f"{here}.data.synthetic:Synthetic")
    registry.data.add("synthetic_reviews", f"{here}.data.synthetic_reviews:SyntheticReviews")

    registry.perturbations.add("noise", f"{here}.perturbations.noise:Noise")
    registry.perturbations.add("drop_frames", f"{here}.perturbations.dropping:DropFrames")
    registry.perturbations.add("drop_words", f"{here}.perturbations.dropping:DropWords")
    registry.perturbations.add("missing", f"{here}.perturbations.dropping:Missing")
    registry.perturbations.add("background", f"{here}.perturbations.background:Background")
    registry.perturbations.add("room", f"{here}.perturbations.sound:Room")
    registry.perturbations.add("phone", f"{here}.perturbations.sound:Phone")
    registry.perturbations.add("gain", f"{here}.perturbations.sound:Gain")
    registry.perturbations.add("speed", f"{here}.perturbations.sound:Speed")

    registry.extractors.add("whisper", f"{here}.extractors.whisper:Whisper", default=True)
    registry.extractors.add("speech", f"{here}.extractors.speech:Speech")
    registry.extractors.add("logmel", f"{here}.extractors.logmel:LogMel")
    registry.extractors.add("face", f"{here}.extractors.face:Face")
    registry.extractors.add("table", f"{here}.extractors.table:Table")

    registry.aligners.add("whisper", f"{here}.aligners.whisper:Whisper", default=True)
    registry.aligners.add("ctc", f"{here}.aligners.ctc:CTC")

    registry.embedders.add("ge2e", f"{here}.embedders.ge2e:GE2E", default=True)

    registry.launchers.add("local", f"{here}.launchers.local:Local", default=True)
    registry.launchers.add("slurm", f"{here}.launchers.slurm:Slurm")
