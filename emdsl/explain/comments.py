def describer(d): return lambda x: str(getattr(x,'ref',None) or getattr(x,'target',type(x).__name__))
def obstacle(m,b): return Exception(b.expr)
