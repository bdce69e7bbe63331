"""Simulated data whose rows do or do not depend on each other. Each function takes a generator and a size."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d


def frame(values, **columns):
    return pd.DataFrame(values).add_prefix("x").assign(**columns)


def signal(rng, X, noise=1.0):
    """A quantity that depends on the first columns."""
    X = np.asarray(X, float)[:, :3]
    return X.sum(axis=1) / X.shape[1] ** 0.5 + np.sin(2 * X[:, 0]) + noise * rng.normal(size=len(X))


def either(rng, y):
    """The quantity, or whether it is high."""
    return y if rng.random() < 0.5 else y > np.quantile(y, rng.uniform(0.5, 0.8))


def plain(rng, n):
    X = rng.normal(size=(n, rng.choice([2, 4, 10, 40])))
    return X, signal(rng, X, rng.choice([0.1, 1.0]))


def slow(rng, n, columns):
    series = gaussian_filter1d(rng.normal(size=(n, columns)), min(n / 80, 60), axis=0, mode="wrap")
    return series / series.std(axis=0)


def visits(rng, n, shuffled=True, spread=0.4):
    """Each row's subject, features that give the subject away, and a target that is mostly the subject's."""
    subjects = max(20, n // rng.integers(4, 20))
    who = rng.integers(subjects, size=n)
    who = who if shuffled else np.sort(who)
    X = rng.normal(size=(subjects, 10))[who] + spread * rng.normal(size=(n, 10))
    return who, X, either(rng, 0.3 * X[:, 0] + rng.normal(size=subjects)[who])


def subject_column(rng, n):
    who, X, y = visits(rng, n)
    return frame(X, k=who + 1 if rng.random() < 0.5 else [f"k{each}" for each in who]), y


def subject_in_an_identifier(rng, n):
    who, X, y = visits(rng, n)
    return frame(X, file=[f"scan_{each:03}_{row}.wav" for row, each in enumerate(who)]), y


def named_subject_with_unrelated_features(rng, n):
    who, _, y = visits(rng, n)
    return frame(rng.normal(size=(n, 6)), patient_id=who), y


def subjects_one_after_another(rng, n):
    return visits(rng, n, shuffled=False)[1:]


def shuffled_subjects_without_a_column(rng, n):
    return visits(rng, n, spread=0.2)[1:]


def slow_series(rng, n):
    return slow(rng, n, 8) + 0.1 * rng.normal(size=(n, 8)), either(rng, slow(rng, n, 1)[:, 0])


def shuffled_series_with_a_date(rng, n):
    (X, y), rows = slow_series(rng, n), rng.permutation(n)
    return frame(X, when=pd.date_range("2020", periods=n, freq="h")).iloc[rows], y[rows]


def shuffled_series_with_a_number_for_time(rng, n):
    (X, y), rows = slow_series(rng, n), rng.permutation(n)
    return np.c_[X, 0.25 * np.arange(n)][rows], y[rows]


def overlapping_windows(rng, n):
    series = gaussian_filter1d(rng.normal(size=(4 * n + 32, 3)), 10, axis=0)
    X = np.stack([series[start : start + 32] for start in range(0, 4 * n, 4)])
    return X, rng.integers(3, size=n)[np.arange(n) // 12]


def windows_of_a_rough_signal(rng, n):
    """Neighbours share half their values or more, yet are no nearer than other rows."""
    step = rng.choice([4, 16])
    series = rng.normal(size=(step * n + 32, 2))
    X = np.stack([series[start : start + 32] for start in range(0, step * n, step)])
    return X, rng.integers(3, size=n)[np.arange(n) // 12]


def subject_in_the_index(rng, n):
    who, X, y = visits(rng, n)
    return frame(X).set_axis(pd.Index(who, name="k")), y


def near_copies(rng, n):
    share = rng.uniform(0.2, 0.7)
    rows = rng.permutation(
        np.r_[np.arange(count := int(n * (1 - share))), rng.integers(count, size=n - count)]
    )
    X = rng.normal(size=(count, rng.choice([5, 20, 300])))
    y = either(rng, signal(rng, X))
    return X[rows] + rng.choice([0.001, 0.05]) * rng.normal(size=(n, X.shape[1])), y[rows]


def repeated_measurements(rng, n):
    X, rows = rng.normal(size=(n // 3, 8)), rng.permutation(np.arange(n) % (n // 3))
    return X[rows], signal(rng, X)[rows] + 0.1 * rng.normal(size=n)


def oversampled_rows(rng, n):
    X, rare = rng.integers(1, 6, (n // 2, 8)), n // 20
    rows = rng.permutation(np.r_[np.arange(n // 2), rng.integers(rare, size=n // 2 - rare)])
    return X[rows], rows < rare


def interpolated_rows(rng, n):
    """As SMOTE makes them, now and then saved with four decimals."""
    X, count = rng.normal(size=(n // 2, rng.choice([3, 8, 30]))), n // 20
    start, squares = rng.integers(count, size=n // 2 - count), (X[:count] ** 2).sum(axis=1)
    near = np.argsort(squares - 2 * X[:count] @ X[:count].T, axis=1)
    end = near[start, rng.integers(1, min(6, count), size=len(start))]
    X = np.vstack([X, X[start] + rng.random((len(start), 1)) * (X[end] - X[start])])
    return X.round(rng.choice([4, 15])), (np.arange(len(X)) < count) | (np.arange(len(X)) >= n // 2)


def independent_rows(rng, n):
    X, y = plain(rng, n)
    return X, either(rng, y)


def sorted_by_target(rng, n):
    X, y = independent_rows(rng, n)
    return X[np.argsort(y, kind="stable")], np.sort(y)


def sorted_by_a_feature(rng, n):
    X = rng.normal(size=(n, rng.choice([1, 2, 5])))
    X = X[np.argsort(X[:, 0])]
    return X, either(rng, np.sin(8 * X[:, 0]) + 0.2 * rng.normal(size=n))


def many_classes_in_order(rng, n):
    y = np.arange(n) // 10
    return rng.normal(size=(n // 10 + 1, 20))[y] + rng.choice([0.2, 1]) * rng.normal(size=(n, 20)), y.astype(
        str
    )


def unnamed_category(rng, n):
    (X, y), levels = plain(rng, n), rng.integers(10, 60)
    kind = rng.integers(levels, size=n)
    return frame(X, k=[f"k{each}" for each in kind]), either(rng, y + rng.normal(size=levels)[kind])


def towns_with_their_own_features(rng, n):
    """Now and then sorted by town."""
    town, places = rng.integers(40, size=n), rng.normal(size=(40, 3))
    town = np.sort(town) if rng.random() < 0.5 else town
    X = np.c_[rng.normal(size=(n, 2)), places[town]]
    return frame(X, town=[f"T{each}" for each in town]), either(
        rng, signal(rng, X) + rng.normal(size=40)[town]
    )


def whole_number_measurements(rng, n):
    X = (rng.normal(size=(n, rng.choice([2, 3, 8]))) * 10 + 100).round()
    return frame(X.astype(int)), either(rng, signal(rng, (X - 100) / 10, 0.2))


def natural_repeats(rng, n):
    X = rng.integers(rng.choice([2, 4]), size=(n, rng.choice([3, 5, 7])))
    return X, (X[:, :3].sum(axis=1) % 2 == 0) ^ (rng.random(n) < 0.1)


def designed_experiment(rng, n):
    levels = max(3, int(n ** (1 / 3)))
    X = np.stack(np.meshgrid(*[np.linspace(-1, 1, levels)] * 3, indexing="ij"), -1).reshape(-1, 3)
    return X, signal(rng, 2 * X, 0.1)


def date_with_a_trend(rng, n):
    (X, y), days = plain(rng, n), rng.integers(20_000, size=n)
    return frame(X, born=pd.Timestamp("1950") + pd.to_timedelta(days, "D")), either(rng, y + days / 5000)


def columns_in_proportion(rng, n):
    price, count = rng.lognormal(size=n), rng.integers(1, 4, n)
    X = frame(np.c_[price, price * count, 0.2 * price * count, count])
    return X, either(rng, signal(rng, X))


def waves_of_any_phase(rng, n):
    """The rows of each class lie on a smooth curve."""
    y = rng.integers(2, size=n)
    X = np.sin(np.arange(30) * (0.3 + y[:, None]) + rng.uniform(0, 6, (n, 1)))
    return np.where(y[:, None] & rng.integers(2), rng.normal(size=X.shape), X), y


def few_patterns(rng, n):
    """Images with a line across or down."""
    images, y = rng.integers(0, 80, (n, 12, 12), np.uint8), rng.integers(2, size=n)
    for image, down in zip(images, y, strict=True):
        (image.T if down else image)[rng.integers(12)] = 255
    return images, y


def mixtures(rng, n):
    """Real rows on straight lines, each a blend of two of six spectra."""
    spectra, share, one = rng.random((6, 40)), rng.random((n, 1)), rng.integers(6, size=n)
    other = (one + rng.integers(1, 6, size=n)) % 6
    return share * spectra[one] + (1 - share) * spectra[other], share[:, 0]


def dilutions(rng, n):
    """Real rows on lines towards one blank. The undiluted ones are a class of their own."""
    samples, strengths = rng.lognormal(size=(n // 4, 1, 8)), np.sort(rng.random((n // 4, 4, 1)), axis=1)
    strengths[:, -1] = 1
    return (0.1 + samples * strengths).reshape(-1, 8), strengths.ravel() == 1


def rings_drawn_in_turn(rng, n):
    y, angles = np.arange(n) >= n // 2, np.linspace(0, 4 * np.pi, n)
    return (1 + 0.25 * y[:, None]) * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.05, (n, 2)), y


def places_with_coordinates(rng, n):
    place, centres = rng.integers(30, size=n), rng.normal(size=(30, 2))
    lat, lon = (centres[place] + 0.05 * rng.normal(size=(n, 2))).T
    X = frame(rng.normal(size=(n, 2)), lat=lat, lon=lon, k=[f"k{each}" for each in place])
    return X, signal(rng, X[["x0"]], 0.5) + rng.normal(size=30)[place]


def counts_of_people(rng, n):
    (X, y), count = plain(rng, n), rng.integers(1, 7, n)
    return frame(X, **{str(rng.choice(["persons", "num_users", "cost_per_person"])): count}), y + count


def rounded_prices(rng, n):
    """In even steps, as a time would be, and the one column that matters."""
    price = (rng.lognormal(3, 0.4, n) * 10).round() / 10
    return frame(rng.integers(2, size=(n, 2)), charge=price), np.sin(price) + 0.3 * rng.normal(size=n) > 0


DEPENDENT = (
    subject_column,
    subject_in_the_index,
    subject_in_an_identifier,
    named_subject_with_unrelated_features,
    subjects_one_after_another,
    shuffled_subjects_without_a_column,
    slow_series,
    shuffled_series_with_a_date,
    shuffled_series_with_a_number_for_time,
    overlapping_windows,
    windows_of_a_rough_signal,
    near_copies,
    repeated_measurements,
    oversampled_rows,
    interpolated_rows,
)
INDEPENDENT = (
    independent_rows,
    sorted_by_target,
    sorted_by_a_feature,
    many_classes_in_order,
    unnamed_category,
    towns_with_their_own_features,
    whole_number_measurements,
    natural_repeats,
    designed_experiment,
    date_with_a_trend,
    columns_in_proportion,
    waves_of_any_phase,
    few_patterns,
    mixtures,
    dilutions,
    rings_drawn_in_turn,
    places_with_coordinates,
    counts_of_people,
    rounded_prices,
)
