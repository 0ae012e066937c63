# Well, ill or dead (states 1, 2 and 3) at visits with uneven gaps: a chain in continuous time.
# The rate of falling ill is q[1], that of dying while well q[2], of recovering q[3], and of dying while ill q[4].
param q[4] : positive
data  gap

let Q = [[-q[1] - q[2], q[1], q[2]], [q[3], -q[3] - q[4], q[4]], [0, 0, 0]]

observed state per patient ~ Categorical(expm(Q * gap)[previous(state)])
