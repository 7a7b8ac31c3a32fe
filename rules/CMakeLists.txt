bailiff_library(rules PACKAGES yaml-0.1 libpsl)
bailiff_embed(bailiff_rules presets_yaml presets.yaml)
bailiff_embed(bailiff_rules built_in_yaml built_in.yaml)
bailiff_embed(bailiff_rules policy_schema policy.schema.json)
