import pytest

from iel.learn import predict
from iel.learn.stored import packed

pytestmark = pytest.mark.torch


def test_a_network_reports_each_epoch_and_one_seed_gives_one_result(experiment):
    layers = [{"dense": 4}, "tanh", "flatten", 8, 0]
    network = experiment(model="network", layers=layers, shape=[2, 2], epochs=12, learning_rate=0.03)
    reports = []
    for _ in range(2):
        network.cross_validate(1, lambda accuracy, **others: reports.append(accuracy))
    assert reports[:12] == reports[12:]
    assert reports[0] < 0.85 < reports[-1]


def test_a_saved_regression_predicts_as_it_did_and_in_the_unit_of_its_target(experiment, flowers):
    arguments = {"layers": [16], "epochs": 40, "learning_rate": 0.02, "optimizer": "sgd"}
    network = experiment(model="network", target="price", ignore="kind", metric="mae", **arguments)
    trained = network.fit(1)
    flowers.with_name("price.model").write_bytes(packed(trained))
    predicted = predict(flowers.with_name("price.model"), flowers)
    errors = [abs(predicted[row] - network.dataset.target[row]) for row in network.dataset.held_out]
    assert sum(errors) / len(errors) == pytest.approx(trained.description.held_out["mae"], abs=1e-3)
    assert max(errors) < 40  # Prices span about 450.


def test_a_network_that_diverges_says_so(experiment):
    network = experiment(model="network", target="price", ignore="kind", optimizer="sgd", learning_rate=1e6)
    with pytest.raises(ValueError, match="diverged in epoch"):
        network.fit(1)


def test_a_search_chooses_an_architecture(project, flowers):
    project.run("""
        modules:
          train:
            call: iel.learn:train
            args: {table: flowers.csv, target: kind, ignore: price, model: network, learning_rate: 0.03,
                   epochs: 15, folds: 1, layers: [{dense: "{{width}}"}, "{{kind}}"]}
          tune: {search: train, space: {width: [1, 16], kind: [sigmoid, relu]}, minimize: log_loss}
    """)
    assert project.tasks()["tune/tune.model"]["result"]["params"]["width"] == 16
    assert predict(project.run_dir, flowers)[:3] == ["iris", "lily", "rose"]
