"""The product presets, and the selectors that a job's input options stand for."""

from dataclasses import replace

from livingness.job.model import InputOptions, Mask
from livingness.sources.selector import BandSelector

PRODUCTS = {
    "vnl": BandSelector(preferred_members=("*.average_masked*.tif",), product_fills=(-1.5,)),
    "viirs-monthly": BandSelector(preferred_members=("*.avg_rade9h.tif", "*.avg_rade9.tif"), product_fills=(-1.5,)),
    "black-marble": BandSelector(
        preferred_variables=("Gap_Filled_DNB_BRDF-Corrected_NTL", "NearNadir_Composite_Snow_Free"),
        product_fills=(65535, -999.9),
    ),
    "dmsp": BandSelector(preferred_members=("*.stable_lights*.tif",), product_fills=(255,)),
}
MASK_MEMBERS = ("*.cf_cvg*.tif",)
"""The count of cloud-free observations, in the archives of the products that have `preferred_members`."""


def create_selector(options: InputOptions) -> BandSelector:
    """Return the selector of the input image: the product's preset with the job's keys."""
    preset = PRODUCTS[options.product] if options.product else BandSelector()
    keys = options.model_dump(include={"member", "variable", "band", "time"})
    return replace(preset, **keys, nodata=tuple(options.nodata or ()), is_composite=bool(options.composite))


def create_mask_selector(options: InputOptions, rule: Mask, input_date: str | None) -> BandSelector:
    """Return the selector of the mask `rule`, which defaults to the input's member, variable, band and date."""
    source = create_selector(options)
    is_input_file = not (rule.path or rule.member)
    return BandSelector(
        "input.mask",
        rule.variable or (source.variable if is_input_file else None),
        rule.band,
        member=source.member if is_input_file else rule.member,
        preferred_members=source.preferred_members and (source.preferred_members if is_input_file else MASK_MEMBERS),
        default_times=tuple(filter(None, [input_date, input_date and input_date[: len("YYYY-MM-DD")], options.time])),
        default_band=options.band if is_input_file else None,
        kept_values=() if rule.bits else tuple(rule.keep or ()),
    )
