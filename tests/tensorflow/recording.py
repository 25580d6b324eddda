"""A Keras model that records the rows it is trained on. As a script, it trains on two replicas and prints them."""

import json

import keras
import tensorflow as tf

from tests.tensorflow.data import numbered


def rows_fitted(dataset, **options):
    """The ids of each batch that reaches a replica."""
    steps = []

    class Recorder(keras.Model):
        def call(self, x):
            return x

        def train_step(self, batch):
            tf.numpy_function(lambda rows: steps.append(rows.tolist()), [batch["id"]], [])
            return {"loss": tf.constant(0.0)}

    model = Recorder()
    model.compile(jit_compile=False)
    model.fit(dataset, verbose=0, shuffle=False, **options)
    return steps


def on_two_replicas():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, ds = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), numbered(41)

    def distributed(**options):
        return strategy.distribute_datasets_from_function(
            lambda context: ds.to_tensorflow(batch_size=4, shuffle=True, input_context=context, **options)
        )

    dataset = distributed()
    epochs = [[[rows.numpy().tolist() for rows in step["id"].values] for step in dataset] for _ in range(2)]
    with strategy.scope():
        resumed = rows_fitted(distributed(epochs=None, start=8), steps_per_epoch=6)
        split = rows_fitted(ds.to_tensorflow(batch_size=8, shuffle=True, epochs=None, start=8), steps_per_epoch=6)
    return {"epochs": epochs, "resumed": resumed, "split": split}


if __name__ == "__main__":
    print(json.dumps(on_two_replicas()))
