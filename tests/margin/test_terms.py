"""The three terms and their steps, against plain transcriptions and other people's solvers."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from sklearn.svm import LinearSVC

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._execution.jobs import Persisted
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._margin import newton, search, working_set
from rvfldl_dask._margin.codes import CodeStep, Terms, step_codes
from rvfldl_dask._margin.dictionary import Dictionary, atom_gradient, code_sums
from rvfldl_dask._margin.newton import EXACT
from rvfldl_dask._margin.radius import EnclosingBall, MeanBall
from rvfldl_dask._margin.search import NewtonSearch, RadiusSearch, finish, fit_svms
from rvfldl_dask._margin.solver import Solver
from rvfldl_dask._margin.svm import SVMs, imitating, stretched, targets

LAMBDA1, THETA, CLASSES = 0.05, 3.0, np.arange(3)
RADII = [None, "exact", "approximate"]


def block(X, labels=None):
    return Block(X, np.arange(len(X)) % 3 if labels is None else labels, np.ones(len(X)))


def in_partitions(rows, size=7):
    """Uneven partitions, one of them empty."""
    return [Persisted(part) for part in (rows[:0], *rows.split(size))]


def point(n=12, n_atoms=4, n_features=5, seed=0):
    """Random X, S, D and coefficients."""
    rng = np.random.default_rng(seed)
    shapes = (n, n_features), (n, n_atoms), (n_atoms, n_features), (3, n_atoms + 1)
    X, S, D, coefficients = (rng.normal(size=shape) / 2 for shape in shapes)
    return X, S, D / np.linalg.norm(D, axis=1, keepdims=True), coefficients


def f1(X, S, D):
    return np.sum((X - S @ D) ** 2) + LAMBDA1 * np.sum(S**2)


def f3(S, coefficients, theta=THETA):
    total = 0
    for label, (*w, b) in enumerate(coefficients):
        t = np.where(np.arange(len(S)) % 3 == label, 1, -1)
        total += np.dot(w, w) + theta * np.sum(np.maximum(0, 1 - t * (S @ w + b)) ** 2)
    return total


def eq_47(S, beta, theta=THETA):
    kernel = S @ S.T + np.eye(len(S)) / (2 * theta)
    return beta @ kernel.diagonal() - beta @ kernel @ beta


def best_beta(S, theta=THETA):
    """The quadratic programme of eq. 47, by scipy's SLSQP."""
    kernel, n = S @ S.T + np.eye(len(S)) / (2 * theta), len(S)
    kernel /= kernel.max()
    return minimize(
        lambda beta: (beta @ kernel @ beta - beta @ kernel.diagonal(), 2 * kernel @ beta - kernel.diagonal()),
        np.full(n, 1 / n),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * n,
        constraints={"type": "eq", "fun": lambda beta: beta.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-15, "maxiter": 500},
    ).x


def f2(S, radius):
    """SVGDL has the constant 2 in the radius's place."""
    if radius is None:
        return 2
    return eq_47(S, best_beta(S) if radius == "exact" else np.full(len(S), 1 / len(S)))


def differences(function, at, step=1e-5):
    nudges = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([function(at + nudge) - function(at - nudge) for nudge in nudges], at.shape) / (
        2 * step
    )


class Counting(LocalExecutor):
    trips = 0

    def run(self, jobs, label=""):
        self.trips += 1
        return super().run(jobs, label)


def enclose(codes, theta=THETA, start=None, kind=RadiusSearch, executor=None, partition=7):
    start = start or EnclosingBall.around(code_sums(codes, codes), theta)
    enclosing = kind("radius", start, EXACT)
    finish([enclosing], in_partitions(codes, partition), executor or LocalExecutor())
    return replace(start, coefficients=enclosing.coefficients), enclosing.values[0]


def ball_of(S, radius):
    if radius == "approximate":
        return MeanBall.around(code_sums(block(S), block(S)), THETA)
    return radius and enclose(block(S))[0]


def terms_at(S, D, coefficients, radius, lambda2):
    svms, multipliers = (
        SVMs(coefficients, CLASSES, THETA),
        (lambda2 * f2(S, radius), lambda2 * f3(S, coefficients)),
    )
    return Terms(Dictionary(D, LAMBDA1), svms, ball_of(S, radius), *multipliers)


def test_gradients_of_the_fidelity():
    X, S, D, _ = point()
    sums = code_sums(block(X), block(S))
    assert_allclose(Dictionary(D, LAMBDA1).value(sums), f1(X, S, D))
    assert_allclose(
        Dictionary(D, LAMBDA1).code_gradient(X, S), differences(lambda S: f1(X, S, D), S), atol=1e-7
    )
    in_atoms = [atom_gradient(D, sums, index) for index in range(len(D))]
    assert_allclose(in_atoms, differences(lambda D: f1(X, S, D), D), atol=1e-7)


def test_gradients_of_the_margin():
    _, S, _, coefficients = point()
    svms = SVMs(coefficients, CLASSES, THETA)
    violated = svms.slacks(block(S))[0] > 0
    assert violated.any() and not violated.all()
    assert_allclose(svms.code_gradient(block(S)), differences(lambda S: f3(S, coefficients), S), atol=1e-7)
    in_planes = newton.gradient(svms, newton.curvature(svms, block(S)))
    assert_allclose(in_planes, differences(lambda coefficients: f3(S, coefficients), coefficients), atol=1e-7)


@pytest.mark.parametrize("radius", RADII[1:])
def test_gradient_of_the_radius(radius):
    S = point()[1]
    assert_allclose(ball_of(S, radius).code_gradient(S), differences(lambda S: f2(S, radius), S), atol=1e-6)


@pytest.mark.parametrize("radius", RADII)
def test_gradient_of_the_whole_objective(radius):
    X, S, D, coefficients = point()
    expected = differences(lambda S: f1(X, S, D) + 0.01 * f2(S, radius) * f3(S, coefficients), S)
    assert_allclose(
        terms_at(S, D, coefficients, radius, 0.01).code_gradient(X, block(S)), expected, atol=1e-6
    )


@pytest.mark.parametrize("rim_rows", [1, working_set.WORKING_ROWS])
@pytest.mark.parametrize(("n", "n_atoms", "theta"), [(40, 3, 5), (40, 3, 0.01), (15, 30, 5), (40, 6, 1e5)])
def test_exact_radius_solves_the_quadratic_programme(n, n_atoms, theta, rim_rows, monkeypatch):
    monkeypatch.setattr(working_set, "WORKING_ROWS", rim_rows)
    S = point(n, n_atoms)[1] + 3
    ball, squared_radius = enclose(block(S), theta)
    beta = best_beta(S, theta)
    assert_allclose(squared_radius, eq_47(S, beta, theta), rtol=1e-8)
    assert_allclose(ball.beta(S), beta, atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_the_ball_meets_its_dual_whatever_the_rim_leaves_out(seed, monkeypatch, caplog):
    """No feasible beta gives eq. 47 a value above R^2, so one that reaches the ball's value proves it."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(working_set, "WORKING_ROWS", int(rng.choice([1, 30, 100])))
    n_atoms, theta = rng.integers(1, 12), 10 ** rng.uniform(-2, 3)
    S = [
        rng.normal(size=(300, n_atoms)),
        rng.standard_t(3, size=(300, n_atoms)),
        rng.normal(size=(300, n_atoms)) + 8 * rng.normal(size=(3, n_atoms))[rng.geometric(0.8, 300) % 3],
        np.tile(rng.normal(size=(10, n_atoms)), (30, 1)),
        np.sign(rng.normal(size=(300, n_atoms))),  # all on one sphere
    ][seed % 5]
    weights = rng.uniform(0.1, 1, 300) * rng.choice([0.01, 1, 100])
    ball, squared_radius = enclose(Block(S, None, weights), theta, partition=70)
    beta = weights * ball.beta(S)
    assert_allclose(beta.sum(), 1, atol=1e-4)
    beta /= beta.sum()
    dual = beta @ np.square(S - beta @ S).sum(axis=1) + (1 - beta @ (beta / weights)) / (2 * theta)
    assert_allclose(squared_radius, dual, rtol=1e-7)
    assert "not converged" not in caplog.text


def test_the_passes_for_the_radius_do_not_grow_with_the_rows():
    def passes(n, kind):
        """From the first guess, and again after the codes have moved as in a round."""
        rng, cold, warm = np.random.default_rng(0), Counting(), Counting()
        S = rng.normal(size=(n, 40))
        ball, _ = enclose(block(S), kind=kind, executor=cold, partition=10_000)
        moved = 0.95 * S + rng.normal(size=S.shape) / 10
        enclose(block(moved), start=ball, kind=kind, executor=warm, partition=10_000)
        return cold.trips, warm.trips

    for n in (5_000, 50_000):
        cold, warm = passes(n, RadiusSearch)
        assert cold <= 4 and warm == 1
    assert min(passes(50_000, NewtonSearch)) > 4


def test_a_ball_that_touches_no_code_shrinks():
    codes = block(point(40)[1])
    ball, expected = enclose(codes)
    wide = replace(ball, coefficients=ball.coefficients + np.array([1, 0, 0, 0, 50]))
    assert not wide.beta(codes.X).any()
    assert_allclose(enclose(codes, start=wide)[1], expected)


@pytest.mark.parametrize(("n", "theta"), [(300, 0.1), (300, 5), (40, 5)])  # 40 rows: fewer than features
def test_machines_are_linear_svc(digits_split, n, theta):
    X, y = digits_split[0][:n] / 60, digits_split[2][:n]
    weights = np.random.default_rng(0).uniform(0.5, 2, n)
    start = SVMs(np.zeros((10, 65)), np.arange(10), theta)
    coefficients = fit_svms(
        start, in_partitions(Block(X, y, weights), 110), LocalExecutor(), EXACT
    ).coefficients
    # liblinear halves |w|^2, and penalises the intercept unless its feature is large.
    peer = LinearSVC(C=theta / 2, intercept_scaling=300, dual=False, tol=1e-12, max_iter=10_000)
    peer.fit(X, y, sample_weight=weights)
    assert_allclose(coefficients, np.column_stack([peer.coef_, peer.intercept_]), atol=2e-3)


def test_stretching_finds_each_machines_best_scale_and_leaves_fewer_rows_short():
    codes = block(point(90, 12)[1] / 2 + np.eye(3, 12)[np.arange(90) % 3])
    start = imitating(codes, targets(codes.labels, CLASSES).T, THETA, THETA)
    found = stretched(start, codes)
    for label in CLASSES:
        best = minimize_scalar(
            lambda a, c: f3(codes.X, start.coefficients * a ** (c == CLASSES)[:, None]), args=(label,)
        )
        assert_allclose(found.coefficients[label], best.x * start.coefficients[label], rtol=1e-5)
    before, after = ((svms.slacks(codes)[0] > 0).sum() for svms in (start, found))
    assert after < 0.7 * before


def test_classes_solved_in_groups_get_the_same_machines(monkeypatch):
    _, S, _, coefficients = point(40)
    arguments = SVMs(coefficients, CLASSES, THETA), in_partitions(block(S)), LocalExecutor(), EXACT
    together = fit_svms(*arguments).coefficients
    monkeypatch.setattr(search, "HESSIAN_VALUES", 1)
    assert len(NewtonSearch("svm", arguments[0], EXACT).groups(1)) == 3
    assert_allclose(fit_svms(*arguments).coefficients, together, atol=1e-12)


def test_atom_steps_reach_the_constrained_minimum():
    X, S, D, _ = point(30)
    S[:, :2] /= 4  # so that some atoms press against the bound, and others do not
    dictionary, sums = Dictionary(D, LAMBDA1), code_sums(block(X), block(S))
    for _ in range(50):
        dictionary = dictionary.refitted(sums)
    room = {"type": "ineq", "fun": lambda flat: 1 - np.sum(flat.reshape(D.shape) ** 2, axis=1)}
    best = minimize(lambda flat: f1(X, S, flat.reshape(D.shape)), D.ravel(), constraints=room, tol=1e-12)
    norms = np.linalg.norm(dictionary.atoms, axis=1)
    assert norms.min() < 0.9 and norms.max() == pytest.approx(1)
    assert_allclose(dictionary.atoms.ravel(), best.x, atol=1e-5)


@pytest.mark.parametrize("radius", RADII)
def test_code_steps_reach_a_point_without_slope(radius):
    X, S, D, coefficients = point()
    terms, codes = terms_at(S, D, coefficients, radius, 0.01), block(S)
    for _ in range(100):
        codes = step_codes(CodeStep.of(terms), block(3 * X), codes)
    assert radius != "exact" or terms.ball.beta(codes.X).any()
    assert_allclose(terms.code_gradient(3 * X, codes), 0, atol=1e-8)


@pytest.mark.parametrize("lambda2", [0, 1e-3, 1])
@pytest.mark.parametrize("radius", RADII)
def test_each_round_reports_the_true_objective_and_lowers_it(radius, lambda2):
    X, _, D, coefficients = point(30)
    rounds = Solver(lambda2, radius, in_partitions(block(X), 20), LocalExecutor()).rounds(
        Dictionary(D, LAMBDA1), SVMs(coefficients, CLASSES, THETA)
    )
    values = []
    for state in islice(rounds, 8):
        S = np.concatenate([partition.value.X for partition in state.codes])
        values.append(
            f1(X, S, state.dictionary.atoms) + lambda2 * f2(S, radius) * f3(S, state.svms.coefficients)
        )
        assert_allclose(state.value, values[-1], rtol=1e-6)
    assert len(values) == 8 and (np.diff(values) < 0).all()


def test_a_code_step_that_overshoots_is_shortened(monkeypatch):
    X, _, D, coefficients = point(30)
    true_step = CodeStep.of
    monkeypatch.setattr(
        CodeStep, "of", lambda terms: replace(s := true_step(terms), curvatures=s.curvatures / 6)
    )
    rounds = Solver(0.1, "approximate", in_partitions(block(X), 20), LocalExecutor()).rounds(
        Dictionary(D, LAMBDA1), SVMs(coefficients, CLASSES, THETA)
    )
    values = [state.value for state in islice(rounds, 6)]
    assert len(values) == 6 and (np.diff(values) < 0).all()
