# Well, ill or dead at visits with uneven gaps: a chain in continuous time, whose moves are seen only by their results.
param q[4] : positive
data  gap

let Q = [[-q[1] - q[2], q[1], q[2]], [q[3], -q[3] - q[4], q[4]], [0, 0, 0]]

observed state per patient ~ Categorical(expm(Q * gap)[previous(state)])
