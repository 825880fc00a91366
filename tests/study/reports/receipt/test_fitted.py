import pytest

from tests.support.receipt_runs import HELD_OUT, TRAINING, planted, receipt_of, warned
from tests.support.transcripts import a_fit

STUDY = [{"name": "first", "seed_sha256": "1" * 64}]
OF_FITS = {
    "looks_ahead",
    "fitted_to_training_data",
    "fitted_to_simulated",
    "outcome_from_description",
}


@pytest.mark.parametrize(
    ("fits", "expected"),
    [
        ({HELD_OUT: a_fit()}, set()),
        ({HELD_OUT: a_fit("policy")}, {"outcome_from_description"}),
        ({HELD_OUT: a_fit("trajectory")}, {"looks_ahead"}),
        ({TRAINING: a_fit(source={"simulated": True})}, {"fitted_to_simulated"}),
        ({HELD_OUT: a_fit(), TRAINING: a_fit("a-priori")}, {"fitted_to_training_data"}),
        ({HELD_OUT: a_fit(), TRAINING: a_fit(source={"sha256": "other"})}, set()),
        (
            {
                HELD_OUT: a_fit(source={"studies": STUDY}),
                TRAINING: a_fit(source={"studies": STUDY, "sha256": "a later export"}),
            },
            {"fitted_to_training_data"},
        ),
        (
            {HELD_OUT: a_fit(source={"name": "p4g", "credit": "Theirs"})},
            {"fitted_to_training_data"},
        ),
    ],
)
def test_a_fitted_simulators_weak_points_are_warned_of(tmp_path, fits, expected):
    changes = {f"{place}.weights.fit": fit.model_dump() for place, fit in fits.items()}

    receipt = receipt_of(planted(tmp_path / "run", changes))

    assert OF_FITS & set(warned(receipt)) == expected
