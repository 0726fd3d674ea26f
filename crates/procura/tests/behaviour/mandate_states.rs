//! Pages and agents are told whether a mandate can really pay.
