// Lays the weights out tap by tap, so that a loop over channels reads neighbours.
kernel void weights_by_tap(PARAMS)
{
    for (idx tap = 0; tap < taps; tap++)
        for (idx channel = 0; channel < channels; channel++) {
            T weight;
            load(ARGS, channel * taps + tap, &weight);
            by_tap[tap * channels + channel] = weight;
        }
}
