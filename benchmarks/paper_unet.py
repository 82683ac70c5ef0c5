"""The paper's U-net as a baseline: prints the milliseconds of one eager float32 pass over a whole frame."""

import statistics
import sys
import time

CHANNEL_COUNTS = (32, 64, 128, 256, 512)
# 852 rows, padded to a multiple of 16.
INPUT_SHAPE = (1, 1, 864, 1136)


def measure_forward_pass_ms(repeat_count: int = 3) -> float:
    import torch
    from torch import nn

    def build_block(in_channels: int, out_channels: int) -> nn.Module:
        layers = [
            (
                nn.Conv2d(channel_count, out_channels, 3, padding=1),
                nn.BatchNorm2d(out_channels),
                nn.ReLU(True),
            )
            for channel_count in (in_channels, out_channels)
        ]
        return nn.Sequential(*layers[0], *layers[1]).eval()

    encoder = [build_block(*pair) for pair in zip((1, *CHANNEL_COUNTS), CHANNEL_COUNTS, strict=False)]
    decoder = [
        (nn.ConvTranspose2d(2 * channels, channels, 2, 2), build_block(2 * channels, channels))
        for channels in CHANNEL_COUNTS[-2::-1]
    ]
    output_layer = nn.Conv2d(CHANNEL_COUNTS[0], 1, 1)
    parameter_count = sum(
        parameter.numel()
        for module in (*encoder, *sum(decoder, ()), output_layer)
        for parameter in module.parameters()
    )
    assert round(parameter_count / 1e6, 1) == 7.8, parameter_count

    durations = []
    with torch.inference_mode():
        for _ in range(1 + repeat_count):
            features, start = torch.rand(INPUT_SHAPE), time.perf_counter()
            skips = [encoder[0](features)]
            for layers in encoder[1:]:
                skips.append(layers(nn.functional.max_pool2d(skips[-1], 2)))
            features = skips.pop()
            for upsample, layers in decoder:
                features = layers(torch.cat([skips.pop(), upsample(features)], 1))
            output_layer(features)
            durations.append(time.perf_counter() - start)
    return 1000 * statistics.median(durations[1:])


if __name__ == "__main__":
    sys.stdout.write(f"{measure_forward_pass_ms()}\n")
