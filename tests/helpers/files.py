"""Small models, and the means to write a table for them."""

ANSWER = "param p[C] : simplex\nobserved answer ~ Categorical(p)"
MEANS = "param mu[D] : real\nobserved x[d in D] ~ Normal(mu[d], var=1)"
NORMAL = "param mu : real\nparam s2 : positive\nobserved x ~ Normal(mu, var=s2)"
X = [1.5, 2.25, -3.75, 0.5, 12.0]


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def written(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name
