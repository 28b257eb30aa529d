"""`adv` against Fairlearn's adversarial classifier, with the same networks, batches and epochs.

python benchmarks/speed/adv.py
"""

import numpy as np
from fairlearn.adversarial import AdversarialFairnessClassifier
from torch import nn

import fairreg
from timing import announce, cpu_time, fastest, one_thread

ROWS, COLUMNS, BATCH, EPOCHS = 20_000, 64, 128, 5


@one_thread()
def main() -> None:
    announce(f"Adversarial training on a {ROWS} x {COLUMNS} table, on the CPU")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    y, attribute = (1 * (X[:, j] + rng.normal(size=ROWS) > 0) for j in (0, 1))

    def ours() -> None:
        encoder = fairreg.MLPEncoder(dropout=0)
        clf = fairreg.AdvClassifier(
            encoder=encoder, threshold=None, batch_size=BATCH, epochs=EPOCHS, device="cpu"
        )
        clf.fit(X, y, sensitive_features=attribute)

    def theirs() -> None:
        AdversarialFairnessClassifier(
            backend="torch",
            predictor_model=[256, nn.ReLU(), 128, nn.ReLU()],
            adversary_model=[100, nn.ReLU()],
            constraints="equalized_odds",
            batch_size=BATCH,
            epochs=EPOCHS,
            shuffle=True,
        ).fit(X, y, sensitive_features=attribute)

    our_time, their_time = fastest(ours, theirs, clock=cpu_time)
    print(f"CPU time: ours {our_time:.1f} s, Fairlearn {their_time:.1f} s")
    print(f"{their_time / our_time:.2f} times as fast (target 2)")


if __name__ == "__main__":
    main()
