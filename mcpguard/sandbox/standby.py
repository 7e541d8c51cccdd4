class Standby:
    pass
