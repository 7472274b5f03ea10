<!-- An invented biped of 14 kg, with six joints in each leg. It faces +x, and z is up. -->
<mujoco model="small_biped">
  <default>
    <joint armature="0.02" damping="0.2" frictionloss="0.1"/>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 0.7">
      <freejoint/>
      <geom type="capsule" fromto="0 -0.06 0 0 0.06 0" size="0.05" mass="2"/>
      <body name="torso" pos="0 0 0.06">
        <joint name="waist" axis="0 0 1" range="-60 60"/>
        <geom type="box" pos="0 0 0.11" size="0.06 0.09 0.11" mass="4.5"/>
        <geom type="sphere" pos="0 0 0.28" size="0.055" mass="0.8"/>
      </body>
      <body name="left_hip" pos="0 0.09 -0.05">
        <joint name="left_hip_yaw" axis="0 0 1" range="-35 35"/>
        <geom type="cylinder" size="0.035 0.02" mass="0.5"/>
        <body name="left_thigh" pos="0 0 -0.05">
          <joint name="left_hip_roll" axis="1 0 0" range="-30 30"/>
          <joint name="left_hip_pitch" axis="0 1 0" range="-110 50"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.03" mass="1.6"/>
          <body name="left_shin" pos="0 0 -0.28">
            <joint name="left_knee" axis="0 1 0" range="0 140"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.022" mass="0.9"/>
            <body name="left_foot" pos="0 0 -0.28">
              <joint name="left_ankle_pitch" axis="0 1 0" range="-60 45"/>
              <joint name="left_ankle_roll" axis="1 0 0" range="-25 25"/>
              <geom type="box" pos="0.025 0 -0.03" size="0.085 0.03 0.01" mass="0.35"/>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip" pos="0 -0.09 -0.05">
        <joint name="right_hip_yaw" axis="0 0 1" range="-35 35"/>
        <geom type="cylinder" size="0.035 0.02" mass="0.5"/>
        <body name="right_thigh" pos="0 0 -0.05">
          <joint name="right_hip_roll" axis="1 0 0" range="-30 30"/>
          <joint name="right_hip_pitch" axis="0 1 0" range="-110 50"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.03" mass="1.6"/>
          <body name="right_shin" pos="0 0 -0.28">
            <joint name="right_knee" axis="0 1 0" range="0 140"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.022" mass="0.9"/>
            <body name="right_foot" pos="0 0 -0.28">
              <joint name="right_ankle_pitch" axis="0 1 0" range="-60 45"/>
              <joint name="right_ankle_roll" axis="1 0 0" range="-25 25"/>
              <geom type="box" pos="0.025 0 -0.03" size="0.085 0.03 0.01" mass="0.35"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="left_hip_yaw" ctrlrange="-30 30"/>
    <motor joint="left_hip_roll" ctrlrange="-60 60"/>
    <motor joint="left_hip_pitch" ctrlrange="-60 60"/>
    <motor joint="left_knee" ctrlrange="-60 60"/>
    <motor joint="left_ankle_pitch" ctrlrange="-25 25"/>
    <motor joint="left_ankle_roll" ctrlrange="-25 25"/>
    <motor joint="right_hip_yaw" ctrlrange="-30 30"/>
    <motor joint="right_hip_roll" ctrlrange="-60 60"/>
    <motor joint="right_hip_pitch" ctrlrange="-60 60"/>
    <motor joint="right_knee" ctrlrange="-60 60"/>
    <motor joint="right_ankle_pitch" ctrlrange="-25 25"/>
    <motor joint="right_ankle_roll" ctrlrange="-25 25"/>
  </actuator>
</mujoco>
