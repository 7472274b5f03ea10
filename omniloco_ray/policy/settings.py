"""The specification from which a policy's networks are built."""

from typing import Annotated, Literal

from pydantic import Field

from omniloco_ray.policy.stages import STAGE_DEFAULTS, EncoderSensor, Stage
from omniloco_ray.robots import CASSIE
from omniloco_ray.robots.serialisation import RobotField
from omniloco_ray.sim.settings import CommandSettings, ExtraObservations
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.schema import Count, SettingsModel

Width = Annotated[int, Field(ge=4, le=2048)]


class NetworkSettings(SettingsModel):
    """Sizes and options of the policy's networks."""

    blind_width: Width = 64
    differential_width: Width = 128
    core: str = "lstm"
    """The recurrent core that this stage trains: `lstm`, `gru` or `module:function`."""
    encoder: str | None = None
    """A `module:function` that builds this stage's encoder, in place of the built-in one."""
    blind_prior: bool = True
    """Add the differential action to the frozen blind policy's; false learns the whole action."""
    map_pool: Annotated[int, Field(ge=1, le=2)] = 2
    """The map encoder's first layer shares its weights over squares of this many cells a side."""
    map_steps: Count = 2
    """Policy steps for each height map. 2 matches the student's frames, and halves the cost."""
    map_start: Literal["near_ground", "random"] = "near_ground"
    """`near_ground` starts the map encoder as an exact readout of the ground near the robot."""
    depth_encoder: Literal["grid", "resnet"] = "resnet"
    """`grid` is an MLP over the frames' projection on the ground; `resnet` is the paper's."""
    grid_width: Width = 128
    """Units in each layer of the `grid` depth encoder."""
    resnet_width: Annotated[int, Field(ge=2, le=128)] = 8
    """Channels in the first stage of the `resnet` depth encoder; 64 is the full ResNet-18."""


class ActorSpec(SettingsModel):
    """The core of an actor, and what it observes besides the robot's own observation."""

    core: str = "lstm"
    extra_observations: ExtraObservations = Field({})


class PolicySpec(SettingsModel):
    """All that is needed, besides the weights, to rebuild a policy."""

    stage: Stage
    network: NetworkSettings
    commands: CommandSettings
    """The ranges that the policy was trained on."""
    cameras: CameraSettings
    sensor: EncoderSensor | None = Field(
        default_factory=lambda fields: STAGE_DEFAULTS[fields["stage"]].sensor
    )
    """Selects the encoder; None is a blind policy. The default is the stage's."""
    robot: RobotField = CASSIE
    """Stored whole, unless it is built in."""
    extra_observations: ExtraObservations = Field({})
    prior: ActorSpec = ActorSpec()
    """The blind prior, if there is one. Its extra observations are the first of the policy's."""

    @property
    def blind_actor(self) -> ActorSpec:
        """The blind actor: the prior, or a blind policy itself."""
        if self.sensor:
            return self.prior
        return ActorSpec(core=self.network.core, extra_observations=self.extra_observations)

    def list_hooks(self) -> list[str | None]:
        """Return every name that building or running the policy resolves."""
        return [self.network.core, self.network.encoder, self.prior.core, *self.extra_observations]
