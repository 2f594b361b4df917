from torch import nn

from mmstyle.contracts import NormSite


def style_mlp(site: NormSite, hidden: int) -> nn.Module:
    """[B, style_dim] -> [B, 2·dim]: a scale and a shift, both zero at first, so style starts with no effect."""
    hidden = hidden or site.style_dim
    last = nn.Linear(hidden, 2 * site.dim)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(site.style_dim, hidden), nn.ReLU(), last)
